-- Gives a text that changes whenever a collector begins to sweep a tenant's packs, which it does
-- with args.begins, and whenever Redis may have forgotten that one has.

local KEEP_SEC = 7 * 86400
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local key = keys.gc_sweep .. args.tenant
local began = not args.begins and call('GET', key) or now_us_text()
call('SET', key, began, 'EX', KEEP_SEC)
return { latest = meta.epoch .. ' ' .. began }
