-- Makes the gateways read the API keys again, and lists those that have not yet. A later call gives
-- the first one's `revision`, which it restores if Redis has lost it.
local util = require('util')

local latest = tonumber(call('GET', keys.keys_revision) or 0)
local revision = tonumber(args.revision) or math.max(latest + 1, now_us())
if revision > latest then
  call('SET', keys.keys_revision, digits(revision))
end
return { revision = digits(revision), lagging = util.filter(util.live(keys.gateways), function(id)
  return (tonumber(call('HGET', keys.gateway .. id, 'keys_revision') or '') or 0) < revision
end) }
