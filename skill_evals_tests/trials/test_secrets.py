"""A secret is found however an ordinary command spells it, and what resembles one is left alone."""

import base64
import json
import random
import shutil
import string
import subprocess

import pytest

from skill_evals import shortening
from skill_evals.trials import secret_search
from skill_evals.trials.secrets import Secrets


def made_up(length, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


KEY = f"sk-madeup-api03-{made_up(80)}"
JWT_HEADER = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYWRlLXVwLWlzc3VlciJ9"
PEM_HEADER = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQ"
PEM = f"{PEM_HEADER}{made_up(14)}\n{made_up(64, 1)}\n{made_up(64, 2)}\n-----END PRIVATE KEY-----\n"
HOST = "db-x7k2m9q4w1z8r5t3y6u0.c9akciq32f7h.example.test:5432/production_reporting"


def shows_six_characters(secret, text):
    joined = "".join(text.replace("\0", "").split())
    forms = (
        (secret, 6),
        (secret.encode().hex(), 12),
        (base64.b64encode(secret.encode()).decode(), 8),
    )
    return any(
        form[at : at + size] in joined for form, size in forms for at in range(len(form) - size + 1)
    )


@pytest.mark.parametrize("secret", [KEY, made_up(24, 5)], ids=["long", "short"])
@pytest.mark.parametrize(
    "command",
    [
        "base64",
        "base64 | tr -d '\\n' | fold -w 20 | cat -n",
        "base64 | tr +/ -_",
        "fold -w 7",
        "fold -w 32 | sed 's/^/+ /'",
        "od -An -tx1",
        "od -Ax -tx1z",
        "od -x",
        "od -c",
        "hexdump -C",
        "xxd",
        "xxd -p -u",
        "iconv -f utf-8 -t utf-16le",
    ],
)
def test_a_secret_is_found_across_lines_and_comes_back_exactly(command, secret):
    if not shutil.which(command.split()[0]):
        pytest.skip("not installed")
    if secret != KEY and command == "od -c":
        secret = KEY[:50]  # it needs one whole line
    secrets = Secrets({"KEY": secret})
    for before in ("", "u:", "the key is "):
        given = f"{before}{secret}\n".encode()
        printed = subprocess.run(command, shell=True, input=given, capture_output=True).stdout
        if not printed:
            pytest.skip("another dialect")
        line = secrets.redact(json.dumps({"output": printed.decode()}).encode())
        for text in (json.loads(line)["output"], secrets.conceal(printed).decode()):
            assert "[secret:KEY]" in text and not shows_six_characters(secret, text), text
        assert secrets.reveal(secrets.conceal(printed)) == printed


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        (KEY, f"{KEY[:40]}..."),
        (KEY, f"…{KEY[-20:]}"),
        (KEY, base64.b64encode(KEY[30:60].encode()).decode()),
        (PEM, PEM.splitlines()[2]),
        (f"postgres://app:{made_up(20)}@{HOST}", f"the password is {made_up(20)}"),
        (f"{JWT_HEADER}.{made_up(43)}", made_up(43)),
        ("changeme", "PASSWORD=changeme"),
        ("changeme", base64.b64encode(b"changeme1").decode()),
        ("x7Kq2mZ9pL4w", "x7Kq2m\nZ9pL4w"),
        ("nightingale", "C:\\nightingale"),
        (KEY, base64.b64encode(base64.b64encode(f"me:{KEY}".encode())).decode()),
        (f"postgres://app:{made_up(12)}@{HOST}", f"PGPASSWORD={made_up(12)}"),
        (f"postgres://app:x7K%40q2mZ9p@{HOST}", "it is x7K@q2mZ9p"),
        ("Server=db;User Id=sa;Password=x7Kq2mZ9p;", base64.b64encode(b"sa:x7Kq2mZ9p").decode()),
        ("p@ss w0rd!", "pw=p%40ss+w0rd%21"),
        ("p@ss w0rd!", "pw=p%40ss%20w0rd!"),
        ("p&ss<w0rd'", "<td>p&amp;ss&lt;w0rd&#x27;</td>"),
        ('p@ss"w0rd', json.dumps('1,"p@ss""w0rd"')),
    ],
)
def test_a_long_enough_part_is_a_leak(secret, text):
    secrets = Secrets({"KEY": secret})
    assert b"[secret:KEY]" in secrets.redact(text.encode())
    assert secrets.reveal(secrets.conceal(text.encode())) == text.encode()


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        (KEY, f"{KEY[:22]}...{KEY[-4:]}"),
        (KEY, f"sk-madeup-api03-{made_up(80, 9)}"),
        (PEM, PEM_HEADER + made_up(14, 9) + "\n-----END PRIVATE KEY-----"),
        (f"postgres://app:{made_up(20)}@{HOST}", f"postgres://app:***@{HOST}"),
        (f"{JWT_HEADER}.{made_up(43)}", f"{JWT_HEADER}.{made_up(43, 9)}"),
        ("changeme", "please change me"),
        (f"postgres://postgres:postgres@{HOST}", "psql -U postgres"),
        (f"postgres://app:password123@{HOST}", "such as password123"),
        ("supersecretpassword", "a super secret password"),
        ("12345678", "1\n2\n3\n4\n5\n6\n7\n8\n"),
        ("sk-test-" + "0" * 40, "0" * 64),
        (f"sk-{string.digits}{string.ascii_lowercase}", string.digits + string.ascii_lowercase),
        ("my-production-database-password", "my-production-database-name"),
    ],
)
def test_what_only_resembles_a_secret_is_left_alone(secret, text):
    assert Secrets({"KEY": secret}).redact(text.encode()) == text.encode()


def test_any_part_leaves_json_whole_and_is_revealed_exactly(monkeypatch):
    monkeypatch.setattr(secret_search, "WINDOW", 97)
    draw = random.Random(1)
    odd = ['"', "\\", "\n", "é", "\x1b", " ", "n", "b", "u", "😀"]
    for seed in range(100):
        secret = "".join(made_up(20, seed + n) + draw.choice(odd) for n in (0, 1000, 2000, 3000))
        start = draw.randrange(40)
        part = secret[start : start + draw.randrange(42, 90)]
        text = "".join([*draw.choices(odd, k=seed % 90), part, *draw.choices(odd, k=3)])
        secrets = Secrets({"KEY": secret})
        for content in (text, json.dumps(text), json.dumps([text], ensure_ascii=False)):
            hidden = secrets.conceal(content.encode())
            assert b"[secret:KEY]" in hidden and secrets.reveal(hidden) == content.encode()
            if content != text:
                assert "[secret:KEY]" in str(json.loads(secrets.redact(content.encode())))


def test_a_cut_leaves_no_stump_of_a_word():
    text = "one x7Kq2mZ9pL4w two"
    assert {shortening.head(text, size).strip() for size in range(4, 16)} == {"one"}
    assert {shortening.tail(text, size).strip() for size in range(4, 16)} == {"two"}
    assert shortening.head(text, 99) == shortening.tail(text, 99) == text
    assert shortening.head("x" * 999, 100) == shortening.tail("x" * 999, 100) == "x" * 100
