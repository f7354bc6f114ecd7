-- Keeps the jobs that parked records repeat, if Redis has them, until those records are committed.
--
-- Arguments: for each record, TOPIC:PARTITION, its offset and its job.

for at = 3, #ARGV, 3 do
  if call('EXISTS', P .. 'job:' .. ARGV[at + 2]) == 1 then
    hold(ARGV[at + 2], ARGV[at], ARGV[at + 1], ARGV[at + 1])
  end
end
return 1
