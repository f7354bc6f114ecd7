-- Counts large outcomes towards remember_bytes once Kafka has them. Otherwise one long job, which
-- holds back the commit, would let the outcomes behind it fill Redis.
--
-- Arguments: the budget in bytes, then the jobs.

for at = 4, #ARGV do
  local key = P .. 'job:' .. ARGV[at]
  local brief, holds, counted = unpack(call('HMGET', key, 'brief', 'holds', 'counted'))
  if brief and brief ~= '' and holds ~= '0' and not counted then
    call('HSET', key, 'counted', count_outcome(ARGV[at], call('HSTRLEN', key, 'outcome')))
  end
end
trim_outcomes(tonumber(ARGV[3]))
return 1
