"""Every text file that a user gives us is read whole, however it was saved, or refused."""

import subprocess

import pytest

from harness import PATIENCE_S, program, run

PASSWORD = "tangerine orbit \u20ac"
SAVINGS = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "padded": lambda text: ("\n\n" + text.rstrip()).encode(),
}


@pytest.fixture(scope="module")
def node(make_shared_cluster):
    return make_shared_cluster(1)


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_password_is_the_same_however_it_was_saved(node, tmp_path, saving):
    saved = SAVINGS[saving](PASSWORD + "\n")
    (tmp_path / "password").write_bytes(saved)
    node.qctl("user", "add", saving, input=saved)
    node.qctl("--user", saving, "queue", "list", env={"QCTL_PASSWORD": PASSWORD})
    node.qctl("--user", saving, "--password-file", tmp_path / "password", "queue", "list")


@pytest.mark.parametrize("content, cause", [
    (PASSWORD.encode("utf-16-le"), "NUL bytes"), (PASSWORD.encode("utf-32"), "NUL bytes"),
    (PASSWORD.encode("utf-16")[:-1], "cut off"), (b"\xef\xbb\xbf\r\n", "no password"),
    (b"x" * 70000, "limit of 64KiB")], ids=range(5))
def test_a_password_is_never_cut_short(node, content, cause):
    assert cause in node.qctl("user", "add", "cut", input=content, code=2).stderr


def test_lines_in_utf32_are_not_sent_as_utf16(node):
    refused = node.qctl("send", "wide", "--lines", input="a\nb\n".encode("utf-32"), code=1)
    assert "NUL bytes" in refused.stderr and node.json("queue", "list", "wide") == []


def test_a_password_needs_no_end_of_input(node):
    with subprocess.Popen([program("qctl"), "user", "add", "typed"], stdin=subprocess.PIPE,
                          env=node.client_env()) as qctl:
        qctl.stdin.write(PASSWORD.encode() + b"\n")
        qctl.stdin.flush()
        assert qctl.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("saving", SAVINGS)
def test_both_ini_files_are_read_alike(node, tmp_path, saving):
    value = '\u00a0"it""s #1"  ; a comment\n'
    (tmp_path / "ini").write_bytes(SAVINGS[saving](f"# Ours\n [qnode]\n Log_Level:{value}"))
    assert "log_level: 'it\"s #1' is not" in run(
        program("qnode"), "--config", tmp_path / "ini", code=2, cwd=tmp_path).stderr.lower()
    (tmp_path / "ini").write_bytes(SAVINGS[saving](f"# Ours\n [a]\n Dead_Letter:{value}"))
    assert node.json("policy", "apply", tmp_path / "ini")[0]["value"] == 'it"s #1'


def test_a_secret_is_bytes_even_if_it_starts_like_utf16(make_cluster, tmp_path):
    secret = "0123456789abcdef".encode("utf-16")
    (tmp_path / "secret").write_bytes(secret)
    (tmp_path / "padded").write_bytes(b"\xef\xbb\xbf " + secret + b"\r\n")
    (tmp_path / "converted").write_bytes(secret.decode("utf-16").encode())
    cluster = make_cluster(1, flags=["--secret-file", tmp_path / "secret"])
    cluster.qctl("--secret-file", tmp_path / "padded", "queue", "list")
    assert "secret" in cluster.qctl("--secret-file", tmp_path / "converted", "queue", "list",
                                    code=1).stderr


@pytest.mark.parametrize("encoding, name", [
    ("GBK", "\u8ba2\u5355"), ("Shift_JIS", "\u6ce8\u6587"), ("EUC-KR", "\uc8fc\ubb38"),
    ("ISO-8859-1", "caf\xe9"), ("windows-1252", "\u20ac")])
def test_xml_is_read_in_the_encoding_that_it_declares(node, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?><policyEntry queue="{name}"/>'
    for saved in text.encode(encoding), text.encode("utf-16"):
        assert node.json("policy", "import", "-", "--dry-run", input=saved)[0]["pattern"] == name


@pytest.mark.parametrize("verb, content, cause", [
    ("import", b'<?xml version="1.0" encoding="Klingon"?><a/>', "Klingon is unknown"),
    ("import", b'<?xml version="1.0" encoding="GBK"?><a>\xff</a>', "GBK is broken"),
    ("import", b"<a>caf\xe9</a>", "not UTF-8"),
    ("apply", b"[caf\xe9]\nttl = 1s", "line 1: this is not UTF-8")], ids=range(4))
def test_text_in_another_encoding_is_refused_with_the_cause(node, verb, content, cause):
    assert cause in node.qctl("policy", verb, "-", input=content, code=1).stderr
