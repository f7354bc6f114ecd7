-- Reads what a session's new owner needs.
--
-- Arguments: the session and its fence.
-- Reply: "fenced" or "unknown"; or as JSON its fields, and its ledger in the form of
-- worker/session/ledger.h, but with no brief beside a short outcome.

local MAX_BYTES = 2 * 1024 * 1024 -- of long outcomes
local session = ARGV[3]
local refusal = fence_refusal(session, ARGV[4])
if refusal then
  return refusal
end

-- The mark moves into the session's fields, where a repeat of this script finds it.
if call('ZREM', P .. 'expired:' .. tenant_of(session), session) == 1 then
  call('HSET', P .. 'session:' .. session, 'expired', 1)
end

local fields, flat = {}, call('HGETALL', P .. 'session:' .. session)
for i = 1, #flat, 2 do
  fields[flat[i]] = flat[i + 1]
end

local key, ledger, bytes = P .. 'ledger:' .. session, {}, 0
local jobs = call('LRANGE', key, 0, -1)
call('DEL', key)
for _, job in ipairs(jobs) do
  local fingerprint, first, ended, brief, holds, owner =
    unpack(call('HMGET', P .. 'job:' .. job, 'fingerprint', 'first', 'ended', 'brief', 'holds', 'session'))
  if ended and owner == session then
    local whole = brief == '' or (holds ~= '0' and bytes < MAX_BYTES)
    local outcome = whole and call('HGET', P .. 'job:' .. job, 'outcome') or ''
    bytes = bytes + (brief ~= '' and #outcome or 0)
    ledger[#ledger + 1] = { job:sub(#tenant_of(job) + 2), fingerprint, first, ended, brief, outcome }
    call('RPUSH', key, job)
  end
end
return { cjson.encode(fields), cjson.encode(ledger) }
