-- Reads one page of sessions, the latest first. Pages go by the time of last use, and a session that
-- is used meanwhile moves to an earlier one.
--
-- Arguments: a tenant or "" for all, and the `next` of the last page or "" for the first.
-- Reply: as for cli/console.h, with `sessions`, and `next` unless this is the last page.

local PAGE = 500
local SHOWN = { 'state', 'profile', 'worker', 'sandbox', 'job', 'checkpoint_at', 'queued' }
if unsettled() then
  return unsettled()
end

local score, skip = ARGV[4]:match('^(%d+) (%d+)$')
local page = call('ZRANGE', P .. 'sessions', score or '+inf', '-inf', 'BYSCORE', 'REV',
  'LIMIT', skip or 0, PAGE, 'WITHSCORES')
local sessions = {}
for i = 1, #page, 2 do
  local tenant = tenant_of(page[i])
  skip = page[i + 1] == score and skip + 1 or 1
  score = page[i + 1]
  if ARGV[3] == '' or ARGV[3] == tenant then
    local row = { tenant = tenant, session = page[i]:sub(#tenant + 2), used_ms = tonumber(score) }
    for n, value in ipairs(call('HMGET', P .. 'session:' .. page[i], unpack(SHOWN))) do
      row[SHOWN[n]] = value or nil
    end
    row.queued = tonumber(row.queued or 0)
    sessions[#sessions + 1] = row
  end
end
return cjson.encode({ sessions = sessions, next = #page == 2 * PAGE and score .. ' ' .. skip or nil })
