-- Writes fields of a session under its fence, and reads what a new owner needs.
--
-- Arguments: the session, fence and job number, then fields and their values.
-- Reply: "fenced" or "over"; or the name of its latest sandbox and as JSON its active
-- skills and the turns that still lack their folders.

local job, refusal = running_job(ARGV[3], ARGV[4], ARGV[5])
if not job then
  return refusal
end
local key = P .. 'session:' .. ARGV[3]
if #ARGV > 5 then
  call('HSET', key, unpack(ARGV, 6))
end
return call('HMGET', key, 'sandbox', 'skills', 'turns')
