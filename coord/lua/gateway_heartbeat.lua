-- Renews a gateway's lease, and tells it which revision of the API keys it must have.
local util = require('util')

local key, now = keys.gateway .. ME, now_ms()
util.write_hash(key, args.daemon)
util.write_hash(key, args.status)
call('PEXPIRE', key, args.lease_ms)
call('ZREMRANGEBYSCORE', keys.gateways, 0, now)
call('ZADD', keys.gateways, now + args.lease_ms, ME)
return { keys_revision = call('GET', keys.keys_revision) or '0' }
