"""What all scripts share."""

import contextlib
import re
from pathlib import Path

from chaos.redis_proxy import RedisProxy, read_scripts
from coord.support import SCRIPTS, Tool, script_of_test
from harness.util import ROOT


def test_each_lua_file_is_in_the_table(tool):
    assert sorted(tool.scripts) == SCRIPTS


def test_each_script_has_a_test_of_its_decisions_and_one_of_a_lost_reply():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    names = re.findall(r"(?m)^def (test_\w+)\((?:coord|empty)\b", sources)
    kinds = {(script_of_test(name), "_repeated" in name) for name in names}
    assert [(s, kind) for s in SCRIPTS for kind in (False, True) if (s, kind) not in kinds] == []


def test_c_and_lua_agree_on_the_keys():
    in_lua = re.findall(r"(\w+) = P \.\. '(.*?)'", (ROOT / "coord/lua/lib/keys.lua").read_text())
    in_c = re.findall(r'#define KEY_(\w+) "(.*)"', (ROOT / "coord/keys.h").read_text())
    assert in_c and {(name.lower(), key) for name, key in in_c} <= set(in_lua)


def test_scripts_use_only_keys_that_have_a_name():
    files = {path.name: path.read_text() for path in ROOT.glob("coord/lua/**/*.lua")}
    named = set(re.findall(r"(\w+) = P \.\. '", files.pop("keys.lua")))
    assert set(re.findall(r"\bkeys\.(\w+)", "".join(files.values()))) == named


def test_a_script_is_sent_again_when_the_chaos_proxy_drops_its_reply(coord, redis_server):
    proxy = RedisProxy(redis_server.port, read_scripts(ROOT / "coord/lua"))
    with contextlib.closing(proxy), contextlib.closing(Tool(proxy.url)) as through_proxy:
        locks = [{"token": token, "ttl_ms": 60_000} for token in "aab"]
        verdicts = [through_proxy.run("gc_lock", "w1", args).verdict for args in locks]
    assert (verdicts, proxy.dropped) == (["ok", "ok", "refused"], {"gc_lock": 2})


def line_at(error):
    path, line = re.search(r"(coord/lua/\S+\.lua):(\d+)", error).groups()
    return path, (ROOT / path).read_text().splitlines()[int(line) - 1].strip()


def test_an_error_names_its_line_in_a_script(empty):
    empty.redis.rpush("bf:_gc-lock", "not a string")
    reply = empty.tool.run("gc_lock", "w1", {"token": "a", "ttl_ms": 1})
    path, line = line_at(reply.error)
    assert (reply.verdict, path) == ("error", "coord/lua/gc_lock.lua")
    assert "call('GET', keys.gc_lock)" in line and "user_script" not in reply.error


def test_an_error_names_its_line_in_a_module(coord):
    coord.redis.hset("bf:meta", "outcome_bytes", 1)
    coord.redis.rpush("bf:_large-outcomes", "damaged")
    path, line = line_at(coord.tool.run("delivered", "s1", {}).error)
    assert path == "coord/lua/lib/retention.lua" and "tonumber(expiry)" in line


def test_texts_and_integers_of_every_width_survive_the_round_trip(coord):
    claim = coord.start()
    fields = {f"f{size}": "\0" + "é" * size for size in (1, 15, 16, 127, 128, 32767, 32768)}
    coord.update(claim, fields=fields)
    loaded = coord.run("session_load", session=claim["session"], fence=claim["fence"])
    assert fields.items() <= loaded.fields.items()

    for number in (0, 127, 128, 256, 65536, 1 << 32, (1 << 62) + 1, -(1 << 62) - 1):
        usage = {"session": "t:s", "bytes": number}
        coord.run("storage_usage", op="set", token=f"set{number}", **usage)
        assert coord.run("storage_usage", op="get", token="get", **usage).bytes == number
    for offset in (-200, -40_000, -(1 << 33), 200, 40_000, 1 << 33):
        lease = coord.now_ms() + offset
        coord.redis.zadd("bf:workers", {"w1": lease})
        lease_ms = coord.run("drain", worker="w1").lease_ms
        assert lease - coord.now_ms() <= lease_ms <= offset
