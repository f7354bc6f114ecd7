-- Reads one page of sessions, the latest first. Pages go by the time of last use, so a session that
-- is used meanwhile moves to an earlier page. A cursor is "SCORE COUNT": so many of it are done.

local PAGE = 500
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local score, skip = (args.cursor or ''):match('^(%d+) (%d+)$')
local page = call('ZRANGE', keys.sessions, score or '+inf', '-inf', 'BYSCORE', 'REV',
  'LIMIT', skip or 0, PAGE, 'WITHSCORES')
local rows = {}
for i = 1, #page, 2 do
  local tenant = tenant_of(page[i])
  skip = page[i + 1] == score and skip + 1 or 1
  score = page[i + 1]
  if (args.tenant or tenant) == tenant then
    local row = require('sessions').public_fields(page[i])
    row.tenant, row.session, row.used_ms = tenant, page[i]:sub(#tenant + 2), tonumber(score)
    row.labels = call('HGET', keys.session_private .. page[i], 'labels') or nil
    rows[#rows + 1] = row
  end
end
return { sessions = rows, cursor = #page == 2 * PAGE and score .. ' ' .. skip }
