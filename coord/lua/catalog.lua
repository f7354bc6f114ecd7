-- Mirrors a tenant's skill catalog from the blob store, unless Redis has a later revision.
--
-- Arguments: the tenant, the revision, then each skill's name and digest.

local tenant, revision = ARGV[3], tonumber(ARGV[4])
if tonumber(call('HGET', P .. 'catalogs', tenant) or -1) >= revision then
  return 0
end
call('DEL', P .. 'skills:' .. tenant)
for at = 5, #ARGV, 2 do
  call('HSET', P .. 'skills:' .. tenant, ARGV[at], ARGV[at + 1])
end
call('HSET', P .. 'catalogs', tenant, ARGV[4])
return 1
