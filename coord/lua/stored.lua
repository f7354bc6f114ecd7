-- Keeps count of the bytes that a tenant has in the blob store.
--
-- Arguments: the calling session, a token for this call, then one of
--   "add" and a number of bytes, which may be negative;
--   "set", the bytes that a listing found, and how many ms that took;
--   "get" and the most bytes that would let the caller go on.
-- Reply to "get": the bytes, and 1 if it is the caller's turn to measure them.

-- Listings take at most a tenth of the time while a tenant is refused, and else a hundredth.
local REFUSED_MS, ALLOWED_MS = 1000, 60000
local session, token, verb, number = P .. 'session:' .. ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local key = P .. 'tenant:' .. tenant_of(ARGV[3])
local bytes, at, took = unpack(call('HMGET', key, 'stored_bytes', 'measured_at', 'measuring_ms'))

-- A session has one call open at a time, so its latest token is enough to recognise a repeat.
local is_repeat = call('HGET', session, 'stored_call') == token
local function note_call()
  if call('EXISTS', session) == 1 then
    call('HSET', session, 'stored_call', token)
  end
end

if verb == 'get' then
  if not bytes then
    return { 0, 1 }
  end
  local pause = tonumber(bytes) > tonumber(number) and math.max(REFUSED_MS, 10 * took)
    or math.max(ALLOWED_MS, 100 * took)
  local is_due = is_repeat or now_ms() - at >= pause
  if is_due then
    call('HSET', key, 'measured_at', now_ms())
    note_call()
  end
  return { bytes, is_due and 1 or 0 }
elseif is_repeat then
  return 1
elseif verb == 'set' then
  call('HSET', key, 'stored_bytes', number, 'measured_at', now_ms(), 'measuring_ms', ARGV[7])
elseif bytes then
  call('HINCRBY', key, 'stored_bytes', number)
end
note_call()
return 1
