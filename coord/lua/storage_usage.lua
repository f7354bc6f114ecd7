-- Counts the bytes that a tenant has in the blob store. By args.op, args.bytes is
--   get  the most that would let the caller go on. The reply says if it should measure them anew.
--   set  what a listing found, which took args.measuring_ms.
--   add  a change, which may be negative.

-- Listings take at most a tenth of the time while a tenant is refused, and else a hundredth.
local REFUSED_MS, ALLOWED_MS = 1000, 60000
local session, tenant = keys.session .. args.session, keys.tenant .. tenant_of(args.session)
local bytes, measured_at, took = hmget(tenant, 'stored_bytes', 'measured_at', 'measuring_ms')

-- A session has one call open at a time, so its latest token is enough to recognise a repeat.
local is_repeat = call('HGET', session, 'stored_call') == args.token
local function save_token()
  if call('EXISTS', session) == 1 then
    call('HSET', session, 'stored_call', args.token)
  end
end

if args.op == 'get' then
  if not bytes then
    return { must_measure = true }
  end
  local interval = tonumber(bytes) > tonumber(args.bytes) and math.max(REFUSED_MS, 10 * took)
    or math.max(ALLOWED_MS, 100 * took)
  local is_due = is_repeat or now_ms() - measured_at >= interval
  if is_due then
    call('HSET', tenant, 'measured_at', now_ms())
    save_token()
  end
  return { bytes = bytes, must_measure = is_due }
elseif is_repeat then
  return {}
elseif args.op == 'set' then
  call('HSET', tenant, 'stored_bytes', args.bytes, 'measured_at', now_ms(), 'measuring_ms', args.measuring_ms)
elseif bytes then
  call('HINCRBY', tenant, 'stored_bytes', args.bytes)
end
save_token()
return {}
