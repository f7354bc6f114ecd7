-- Keeps the jobs that parked records repeat, if Redis has them, until those records are committed.

for _, record in ipairs(args.records) do
  if call('EXISTS', keys.job .. record.job) == 1 then
    require('retention').hold(record.job, record.partition, record.offset, record.offset)
  end
end
return {}
