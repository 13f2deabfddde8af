#include "node/server/memory_budget.h"

#include "wire/base/invariant.h"

enum { TOTAL_BYTES = 384 << 20 };

static const struct {
    size_t floor, ceiling;
} limits[MEMORY_USES] = {
    [MEMORY_SERVER_INPUT] = {16 << 20, 48 << 20},
    [MEMORY_SERVER_OUTPUT] = {16 << 20, 48 << 20},
    [MEMORY_GATEWAY_FRAMES] = {16 << 20, 256 << 20},
    [MEMORY_GATEWAY_REQUESTS] = {16 << 20, 64 << 20},
    [MEMORY_GATEWAY_HELD] = {192 << 20, TOTAL_BYTES},
    [MEMORY_HTTP_BODIES] = {16 << 20, 96 << 20},
};

void memory_budget_charge(struct memory_budget *budget, enum memory_use use, size_t *charged,
                          size_t bytes)
{
    INVARIANT(*charged <= budget->used[use]);
    budget->used[use] = budget->used[use] - *charged + bytes;
    budget->total = budget->total - *charged + bytes;
    *charged = bytes;
}

size_t memory_budget_scale(const struct memory_budget *budget, size_t bytes)
{
    bool shrunk = budget->bytes_max != 0 && budget->bytes_max < TOTAL_BYTES;
    return shrunk ? bytes * budget->bytes_max / TOTAL_BYTES : bytes;
}

bool memory_budget_allows(const struct memory_budget *budget, enum memory_use use)
{
    bool within_total = budget->total <= memory_budget_scale(budget, TOTAL_BYTES);
    return budget->used[use] <=
           memory_budget_scale(budget, within_total ? limits[use].ceiling : limits[use].floor);
}
