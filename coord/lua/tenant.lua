-- Suspends a tenant, resumes it, or does a step of deleting it.
--
-- Arguments: the tenant, then one of
--   "suspend" or "resume";
--   "uncatalog", once its objects are gone from the store;
--   "erase" and a cursor of SCAN, once it is suspended and no worker has a session of it;
--   "forget", once that has come round to the cursor "0".
-- Reply: as for cli/console.h; with `changed` for the first two, and `cursor` for "erase".

local tenant, verb = ARGV[3], ARGV[4]
if unsettled() then
  return unsettled()
end

-- Kafka may yet deliver a job whose record is not committed, and it must not run again.
local function erase_job(key)
  if (call('HGET', key, 'holds') or '0') == '0' then
    return call('DEL', key)
  end
  local job = key:sub(#P + #'job:' + 1)
  if call('HGET', key, 'state') == 'done' then
    settle(job, nil, failure(job, 'lost', 'state_lost', false,
      'an operator has deleted the tenant, and with it the outcome of this job'))
  end
end

local function erase(cursor)
  local pattern = P:gsub('%p', '\\%0') .. '*:' .. tenant .. ':*'
  local found = call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
  for _, key in ipairs(found[2]) do
    local kind, name = key:sub(#P + 1):match('^([%a-]+):(.*)$')
    kind = kind and tenant_of(name) == tenant and kind
    if kind == 'job' then
      erase_job(key)
    elseif kind == 'session' then
      call('DEL', key)
      call('ZREM', P .. 'sessions', name)
      call('ZREM', P .. 'retention', name)
    elseif kind == 'cancel' or kind == 'cancel-all' then
      call('DEL', key)
      call('ZREM', P .. 'cancels', kind .. ':' .. name)
    elseif kind == 'ledger' or kind == 'output' then
      call('DEL', key)
    end
  end
  return found[1]
end

if verb == 'suspend' or verb == 'resume' then
  return cjson.encode({ changed = call(verb == 'suspend' and 'SADD' or 'SREM', P .. 'suspended', tenant) == 1 })
elseif verb == 'erase' then
  return cjson.encode({ cursor = erase(ARGV[5]) })
end
call('HDEL', P .. 'catalogs', tenant)
call('DEL', P .. 'skills:' .. tenant)
if verb == 'forget' then
  call('DEL', P .. 'tenant:' .. tenant, P .. 'expired:' .. tenant)
  call('SREM', P .. 'suspended', tenant)
end
return '{}'
