-- Reads one page of the ids of exposures, by tenant, for the sessions whose names have a prefix.
-- An id may come twice. There is no `cursor` after the last page.

local PAGE = 500
local refusal = require('epoch').refusal()
if refusal then
  return refusal
end

local page = call('HSCAN', keys.exposures, args.cursor or 0, 'COUNT', PAGE)
local ids = {}
for i = 1, #page[2], 2 do
  local session = page[2][i + 1]
  local tenant = tenant_of(session)
  if session:sub(#tenant + 2, #tenant + 1 + #args.prefix) == args.prefix then
    ids[tenant] = ids[tenant] or {}
    table.insert(ids[tenant], page[2][i])
  end
end
return { ids = ids, cursor = page[1] ~= '0' and page[1] }
