-- Spaces the collections that a tenant's jobs start before they are refused for its quota.
--   take     lets the caller collect for up to args.ms. It answers "busy" while another job
--            collects, and "refused" during a pause.
--   release  ends the caller's claim, and begins a pause of args.ms.
--   reset    ends a pause, and keeps the running collection from beginning one: there is new garbage.

local PAUSED, OUTDATED = 'paused', 'outdated '
local key = keys.gc_claim .. args.tenant
local holder = call('GET', key)

if args.op == 'take' then
  if holder and holder ~= args.token and holder ~= OUTDATED .. args.token then
    return { verdict = holder == PAUSED and 'refused' or 'busy' }
  end
  call('SET', key, holder or args.token, 'PX', args.ms)
elseif args.op == 'release' then
  if holder == args.token and args.ms > 0 then
    call('SET', key, PAUSED, 'PX', args.ms)
  elseif holder == args.token or holder == OUTDATED .. args.token then
    call('DEL', key)
  end
elseif holder == PAUSED then
  call('DEL', key)
elseif holder and holder:sub(1, #OUTDATED) ~= OUTDATED then
  call('SET', key, OUTDATED .. holder, 'KEEPTTL')
end
return {}
