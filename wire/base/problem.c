#include "wire/base/problem.h"

#include "wire/base/text.h"

#include <stdarg.h>
#include <stdio.h>

void problem_set_list(struct problem *problem, const char *format, va_list arguments)
{
    vsnprintf(problem->text, sizeof problem->text, format, arguments);
    text_make_printable(problem->text);
}

bool problem_set(struct problem *problem, const char *format, ...)
{
    if (problem == NULL)
        return false;
    va_list arguments;
    va_start(arguments, format);
    problem_set_list(problem, format, arguments);
    va_end(arguments);
    return false;
}
