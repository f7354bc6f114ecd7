-- Mirrors a tenant's skill catalog from the blob store, unless Redis has a later revision.

if tonumber(call('HGET', keys.catalogs, args.tenant) or -1) < tonumber(args.revision) then
  call('DEL', keys.skills .. args.tenant)
  for name, digest in pairs(args.digests) do
    call('HSET', keys.skills .. args.tenant, name, digest)
  end
  call('HSET', keys.catalogs, args.tenant, args.revision)
end
return {}
