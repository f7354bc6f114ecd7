-- Counts large outcomes towards remember_bytes once Kafka has them. Otherwise one long job, which
-- holds back the commit, would let the outcomes behind it fill Redis.
local retention = require('retention')

for _, job in ipairs(args.jobs) do
  local key = keys.job .. job
  local summary, holds, counted = hmget(key, 'summary', 'holds', 'counted')
  if summary and summary ~= '' and holds ~= '0' and not counted then
    call('HSET', key, 'counted', retention.count_outcome(job, call('HSTRLEN', key, 'outcome')))
  end
end
retention.trim_outcomes(args.remember_bytes)
return {}
