"""What `make install` and `make client` give a user."""

import re
import shlex
import shutil

import pytest

from harness import BUILD, ROOT, run

BUILD_TIMEOUT_S = 280
PROGRAM = r"""
#include <qclient.h>
#include <stdio.h>

/* The library has a function of this name inside, which must not clash. */
int problem_set(void) { return 0; }

int main(void)
{
    qc_options_free(qc_options_new());
    puts(qc_version());
    return problem_set();
}
"""
CPP_PROGRAM = r"""
#include <qclient.h>
#include <cstdio>

static void show(const char *const *pair)
{
    std::printf("%s %s%s\n", pair[0], pair[1], pair[2] ? "..." : "");
}

int main()
{
    show(QC_ARGS("queue", "orders"));
    std::puts(qc_version());
    qc_free(qc_open(nullptr, nullptr));
}
"""
CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.13)
project(user CXX)
find_package(qclient 1.1 REQUIRED)
add_executable(user user.cpp)
# Warnings in the header would be hidden if it counted as the system's.
set_target_properties(user PROPERTIES NO_SYSTEM_FROM_IMPORTED TRUE)
target_compile_options(user PRIVATE -std=c++11 -pedantic -Wall -Wextra -Werror)
target_link_libraries(user qclient::%s)
"""


def make(*arguments, cwd=ROOT, **options):
    return run("make", "--no-print-directory", *arguments, cwd=cwd, timeout=BUILD_TIMEOUT_S,
               **options)


def pkg_config(prefix, *arguments):
    return run("pkg-config", *arguments, "qclient",
               env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}).stdout


def compile_and_run(directory, compiler, *flags):
    (directory / "user.c").write_text(PROGRAM)
    run(*compiler, "-Wall", "-Wextra", "-Werror", "-pedantic", "user.c", "-o", "user", *flags,
        cwd=directory)
    return run(directory / "user").stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    path = tmp_path_factory.mktemp("installed") / "with space"
    make("install", f"BUILD={BUILD.relative_to(ROOT)}", f"PREFIX={path}")
    return path


def test_programs_and_library_have_one_version(prefix):
    version = pkg_config(prefix, "--modversion")
    assert run(prefix / "bin/qnode", "--version").stdout == f"qnode {version}"
    assert version.strip() in run(prefix / "bin/qctl", "--version").stdout


@pytest.mark.parametrize("standard", ["c99", "c11"])
def test_pkg_config_is_enough_to_link_the_shared_library(prefix, tmp_path, standard):
    flags = shlex.split(pkg_config(prefix, "--cflags", "--libs"))
    printed = compile_and_run(tmp_path, ["cc", f"-std={standard}"], *flags)
    assert printed == pkg_config(prefix, "--modversion")
    assert "libqclient.so.1" in run("readelf", "-d", tmp_path / "user").stdout


@pytest.mark.parametrize("target", ["qclient", "static"])
def test_cmake_builds_a_pedantic_cpp_program(prefix, tmp_path, target):
    (tmp_path / "user.cpp").write_text(CPP_PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_LISTS % target)
    run("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path, timeout=BUILD_TIMEOUT_S)
    make(cwd=tmp_path)
    assert run(tmp_path / "user").stdout == "queue orders\n" + pkg_config(prefix, "--modversion")


def test_static_library_keeps_its_inner_names_to_itself(prefix, tmp_path):
    flags = [flag.replace("-lqclient", "-l:libqclient.a")
             for flag in shlex.split(pkg_config(prefix, "--static", "--cflags", "--libs"))]
    assert compile_and_run(tmp_path, ["cc"], *flags) == pkg_config(prefix, "--modversion")


def test_shared_library_exports_the_header_and_needs_only_openssl(prefix):
    library = prefix / "lib/libqclient.so"
    symbols = run("nm", "-D", "--defined-only", library).stdout
    exported = set(re.findall(r" [A-Z](?<!A) (\w+)@@", symbols))
    header = re.sub(r"/\*.*?\*/", "", (prefix / "include/qclient.h").read_text(), flags=re.S)
    assert exported == set(re.findall(r"^(?!typedef|static)\w.*?\b(qc_\w+)\(", header, re.M))
    needed = re.findall(r"NEEDED.*\[(lib\w+)", run("readelf", "-d", library).stdout)
    assert set(needed) <= {"libc", "libssl", "libcrypto"}


@pytest.mark.parametrize("line, offered", [
    ("qctl redr", "redrive"),
    ("qctl --json queue pur", "purge"),
    ("qctl recv jobs --rollb", "--rollback"),
    ("qnode --secr", "--secret-file"),
])
def test_completion_knows_commands_and_flags(prefix, line, offered):
    script = ('source "$0/share/bash-completion/completions/$1"; COMP_WORDS=("$@"); '
              'COMP_CWORD=$(($# - 1)); _raftq_complete "$0/bin/$1" "${@: -1}"; '
              'echo "${COMPREPLY[*]}"')
    assert run("bash", "-c", script, prefix, *line.split()).stdout == f"{offered}\n"


def test_man_pages_hold_each_commands_flags(prefix):
    assert r"\-\-peers" in (prefix / "share/man/man1/qnode.1").read_text()
    assert r"\-\-dedupe\-id" in (prefix / "share/man/man1/qctl.1").read_text()


def test_the_librarys_man_page_has_every_call_and_its_comment(prefix):
    page = (prefix / "share/man/man3/qclient.3").read_text()
    calls = re.findall(r"^\w.*?\b(qc_\w+\()", (prefix / "include/qclient.h").read_text(), re.M)
    assert len(calls) > 100 and [call for call in calls if call not in page] == []
    assert ".SS Request and reply\n.PP\n\\&Sends a request" in page


def test_destdir_stages_files_that_name_the_final_prefix(tmp_path):
    make("install", f"BUILD={BUILD.relative_to(ROOT)}", "PREFIX=/opt/raftq", f"DESTDIR={tmp_path}")
    staged = tmp_path / "opt/raftq"
    assert pkg_config(staged, "--variable=libdir") == "/opt/raftq/lib\n"
    assert (staged / "bin/qnode").exists() and (staged / "lib/libqclient.so").exists()


def test_client_builds_without_libraft_or_libuv_and_outlives_its_checkout(tmp_path):
    checkout, forbidden = tmp_path / "checkout", tmp_path / "forbidden"
    for folder in (".make", "wire", "client", "cli"):
        shutil.copytree(ROOT / folder, checkout / folder)
    shutil.copy(ROOT / "Makefile", checkout)
    forbidden.mkdir()
    for header in ("raft.h", "uv.h", "lz4.h", "xxhash.h"):
        (forbidden / header).write_text("#error the client must not need this\n")
    make("-j2", "client", "install-client", f"PREFIX={tmp_path}/usr", "CFLAGS=-O0",
         f"CPPFLAGS=-I{forbidden}", "RAFT_PREFIX=/nonexistent", cwd=checkout)
    shutil.rmtree(checkout)
    assert "qctl" in run(tmp_path / "usr/bin/qctl", "--version").stdout
    assert not (tmp_path / "usr/bin/qnode").exists()


def test_libraft_of_another_version_is_refused_with_the_reason(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/raft.h").write_text("#define RAFT_VERSION_NUMBER 1500\n")
    result = run(ROOT / ".make/libraft.sh", tmp_path / "build", env={"RAFT_PREFIX": tmp_path},
                 code=1)
    assert "0.22.1" in result.stderr and "loses acknowledged entries" in result.stderr


def test_help_lists_the_targets():
    targets = set(re.findall(r"^  make (\S+)", make("help").stdout, re.M))
    assert {"all", "client", "install", "demo", "test", "up", "down", "deb"} <= targets
