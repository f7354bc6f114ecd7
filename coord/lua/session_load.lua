-- Reads a session's fields and ledger for its new owner. A short outcome comes with no summary.
local util = require('util')

local MAX_BYTES = 2 * 1024 * 1024 -- of long outcomes
local session = args.session
local refusal = require('fence').check()
if refusal then
  return refusal
end

-- The mark moves into the session's fields, where a repeat of this script finds it.
if call('ZREM', keys.expired .. tenant_of(session), session) == 1 then
  call('HSET', keys.session .. session, 'expired', 1)
end

local ledger, bytes = {}, 0
local jobs = call('LRANGE', keys.ledger .. session, 0, -1)
call('DEL', keys.ledger .. session)
for _, job in ipairs(jobs) do
  local fingerprint, first, ended, summary, holds, owner =
    hmget(keys.job .. job, 'fingerprint', 'first', 'ended', 'summary', 'holds', 'session')
  if ended and owner == session then
    local is_whole = summary == '' or (holds ~= '0' and bytes < MAX_BYTES)
    local outcome = is_whole and call('HGET', keys.job .. job, 'outcome') or ''
    bytes = bytes + (summary ~= '' and #outcome or 0)
    ledger[#ledger + 1] = { id = job:match(':(.*)'), fingerprint = fingerprint, first = first, ended_ms = ended,
      summary = summary, outcome = outcome }
    call('RPUSH', keys.ledger .. session, job)
  end
end

local fields = util.read_hash(keys.session .. session)
for name, value in pairs(util.read_hash(keys.session_private .. session)) do
  fields[name] = value
end
return { fields = fields, ledger = ledger }
