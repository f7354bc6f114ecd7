-- Lets go of the jobs of a partition whose offsets are committed, and keeps the outcomes that are
-- remembered within their budget.
--
-- Arguments: TOPIC:PARTITION, the committed offset, the budget in bytes; the consumer group, and a
-- copy of the commit or ""; and 1 if Kafka has lost the records after that offset.
-- Reply: 1 if there is more to release.

local BATCH = 1000
local held = P .. 'held:' .. ARGV[3]
local budget = tonumber(ARGV[5])

if ARGV[7] ~= '' then
  call('HSET', P .. 'commits:' .. ARGV[6], ARGV[3], ARGV[7])
end

if ARGV[8] == '1' then -- no commit may ever reach those offsets
  local lost = call('ZRANGE', held, '(' .. ARGV[4], '+inf', 'BYSCORE', 'LIMIT', 0, BATCH)
  -- The next record of such a job takes the place of its first, and so gets its stream.
  local function forget_record(entry)
    local key = P .. 'job:' .. entry:match('^%d+ (.*)$')
    if call('HEXISTS', key, 'first') == 1 then
      call('HSET', key, 'first', 'lost')
    end
  end
  for _, entry in ipairs(call('ZRANGE', held, ARGV[4], ARGV[4], 'BYSCORE', 'LIMIT', 0, BATCH)) do
    forget_record(entry)
  end
  for _, entry in ipairs(lost) do
    forget_record(entry)
    call('ZADD', held, ARGV[4], entry)
  end
  if tonumber(call('HGET', P .. 'unheld', ARGV[3]) or 0) > tonumber(ARGV[4]) then
    call('HSET', P .. 'unheld', ARGV[3], ARGV[4])
  end
  return #lost == BATCH and 1 or 0
end

local entries = call('ZRANGE', held, '-inf', '(' .. ARGV[4], 'BYSCORE', 'LIMIT', 0, BATCH)
for _, entry in ipairs(entries) do
  local job = entry:match('^%d+ (.*)$')
  local key = P .. 'job:' .. job
  local state, chunks, brief, counted = unpack(call('HMGET', key, 'state', 'chunks', 'brief', 'counted'))
  if state and call('HINCRBY', key, 'holds', '-1') == 0 and state == 'done' then
    remember(job, (brief == '' or counted) and 0 or call('HSTRLEN', key, 'outcome'))
    if chunks and call('DEL', P .. 'output:' .. job) == 1 then
      call('HSET', key, 'may_lack_chunks', 1)
    end
  end
end
if #entries > 0 then
  call('ZREMRANGEBYRANK', held, 0, #entries - 1)
end

if tonumber(call('HGET', P .. 'unheld', ARGV[3]) or math.huge) <= tonumber(ARGV[4]) then
  call('HDEL', P .. 'unheld', ARGV[3])
end

trim_outcomes(budget)
return #entries == BATCH and 1 or 0
