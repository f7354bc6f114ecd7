-- Reads an exposure by its id, with its session and where that session's worker takes tunnels.
-- There is no `session` if the id is unknown, and no `address` while the session has no worker.

local session = call('HGET', keys.exposures, args.id)
local ports = session and call('HGET', keys.session_private .. session, 'ports')
local exposure = ports and cjson.decode(ports)[args.id]
if not exposure then
  return { verdict = meta.recovery == 'on' and 'recovering' or nil }
end

local worker, sandbox, state, paused = hmget(keys.session .. session, 'worker', 'sandbox', 'state', 'paused')
return {
  session = session,
  exposure = cjson.encode(exposure),
  address = worker and call('HGET', keys.worker .. worker, 'tunnel_address') or nil,
  may_have_sandbox = sandbox ~= false or (state ~= 'idle' and state ~= 'hibernated'),
  is_paused = paused ~= false,
  is_suspended = call('SISMEMBER', keys.suspended, tenant_of(session)) == 1,
}
