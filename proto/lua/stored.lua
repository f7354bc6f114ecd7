-- Keeps count of the bytes that a tenant has in the blob store. A repeat may count some twice, which
-- the next measurement mends.
--
-- Arguments: the tenant, then one of
--   "add" and a number of bytes, which may be negative;
--   "set", the bytes that a listing found, and how many ms that took;
--   "get" and the most bytes that would let the caller go on.
-- Reply to "get": the bytes, and 1 if it is the caller's turn to measure them.

-- Listings take at most a tenth of the time while a tenant is refused, and else a hundredth.
local REFUSED_MS, ALLOWED_MS = 1000, 60000
local key, verb, number = P .. 'tenant:' .. ARGV[3], ARGV[4], ARGV[5]
local bytes, at, took = unpack(call('HMGET', key, 'stored_bytes', 'measured_at', 'measuring_ms'))

if verb == 'set' then
  call('HSET', key, 'stored_bytes', number, 'measured_at', now_ms(), 'measuring_ms', ARGV[6])
elseif not bytes then
  return { 0, 1 }
elseif verb == 'add' then
  call('HINCRBY', key, 'stored_bytes', number)
else
  local pause = tonumber(bytes) > tonumber(number) and math.max(REFUSED_MS, 10 * took)
    or math.max(ALLOWED_MS, 100 * took)
  local is_due = now_ms() - at >= pause
  if is_due then
    call('HSET', key, 'measured_at', now_ms())
  end
  return { bytes, is_due and 1 or 0 }
end
return 1
