-- Reads a job.
--
-- Arguments: the job.
-- Reply: as for cli/console.h, with the job's fields as they are, and its `worker` while it runs.

if unsettled() then
  return unsettled()
end
local fields, flat = {}, call('HGETALL', P .. 'job:' .. ARGV[3])
for i = 1, #flat, 2 do
  fields[flat[i]] = flat[i + 1]
end
if fields.state == 'running' then
  fields.worker = call('HGET', P .. 'session:' .. fields.session, 'worker') or nil
end
return cjson.encode(fields)
