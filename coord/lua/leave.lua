-- Removes a daemon that is stopping.
--
-- Arguments: "scheduler"; or "worker" and its boot token.

if ARGV[3] == 'scheduler' then
  forget_scheduler(ME)
elseif call('HGET', P .. 'worker:' .. ME, 'boot') == ARGV[4] then
  evict(ME, 'was stopped')
end
return 1
