"""The script that pages through the index of exposures."""


def test_port_scan_gives_each_tenants_ids_for_a_prefix(coord):
    wanted = {f"id{number}": f"t{number % 2}:x-{number}" for number in range(1500)}
    coord.redis.hset("bf:_exposures", mapping=wanted | {"other": "t0:y-x-"})
    found, pages = set(), [coord.run("port_scan", prefix="x-")]
    while pages[-1].cursor:
        pages.append(coord.run("port_scan", prefix="x-", cursor=pages[-1].cursor))
    for page in pages:
        found |= {(id, tenant) for tenant, ids in dict(page.ids).items() for id in ids}
    assert found == {(id, session[:2]) for id, session in wanted.items()}
    assert len(pages) > 1


def test_port_scan_repeated(coord):
    coord.redis.hset("bf:_exposures", "id", "t:x-1")
    coord.lose_reply("port_scan")
    assert coord.run("port_scan", prefix="x-").ids == {"t": ["id"]}
