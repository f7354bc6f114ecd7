-- Suspends or resumes a tenant, or does a step of deleting it:
--   drop_catalog  once its objects are gone from the store;
--   erase         one step of a SCAN, once it is suspended and no worker has a session of it;
--   remove        once that has come round to the cursor "0".
local outcomes = require('outcomes')

local tenant, op = args.tenant, args.op
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

-- Kafka may yet deliver a job whose record is not committed, and it must not run again.
local function erase_job(key, job)
  local holds, state = hmget(key, 'holds', 'state')
  if (holds or '0') == '0' then
    call('DEL', key)
  elseif state == 'done' then
    outcomes.store(job, nil, outcomes.encode_error(job, 'lost', 'state_lost', false,
      'an operator has deleted the tenant, and with it the outcome of this job'))
  end
end

local function erase_key(key)
  local kind, name = key:sub(#keys.prefix + 1):match('^([%a_-]+:)(.*)$')
  kind = kind and tenant_of(name) == tenant and keys.prefix .. kind
  if kind == keys.job then
    erase_job(key, name)
  elseif kind == keys.session or kind == keys.session_private then
    require('sessions').delete(name)
  elseif kind == keys.cancel or kind == keys.cancel_all then
    require('cancels').delete_marker(key)
  elseif kind == keys.ledger or kind == keys.output or kind == keys.expected then
    call('DEL', key)
  end
end

if op == 'suspend' or op == 'resume' then
  return { changed = call(op == 'suspend' and 'SADD' or 'SREM', keys.suspended, tenant) == 1 }
elseif op == 'erase' then
  local pattern = require('util').escape_glob(keys.prefix) .. '*:' .. tenant .. ':*'
  local cursor, found = unpack(call('SCAN', args.cursor, 'MATCH', pattern, 'COUNT', 1000))
  for _, key in ipairs(found) do
    erase_key(key)
  end
  return { cursor = cursor }
end
call('HDEL', keys.catalogs, tenant)
call('DEL', keys.skills .. tenant)
if op == 'remove' then
  call('DEL', keys.tenant .. tenant, keys.expired .. tenant, keys.gc_sweep .. tenant, keys.gc_claim .. tenant)
  call('SREM', keys.suspended, tenant)
end
return {}
