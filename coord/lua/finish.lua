-- Stores the outcome of a session's running job, and makes its next job ready.
--
-- Arguments: the session, fence and job number; the status, error code, outcome and brief; then the
-- session's fields as JSON, or "" if none has changed. An aside has the number 0, and its id in
-- place of the fields.
-- Reply: how many jobs its ledger must keep; "ok" if this one is not in it; "over" if the outcome
-- was stored before; or "fenced" or "unknown".

local MIN_LEDGER, MAX_LEDGER, TRIM_EVERY = 256, 20000, 16
local session, is_aside, status, code = ARGV[3], ARGV[5] == '0', ARGV[6], ARGV[7]

local function running_aside()
  local job, refusal = tenant_of(session) .. ':' .. ARGV[10], fence_refusal(session, ARGV[4])
  if refusal or call('HGET', P .. 'job:' .. job, 'state') ~= 'running' then
    return nil, refusal or unless_unknown('over')
  end
  return job
end

local function go_on(more)
  if ARGV[10] ~= '' then
    write_fields(session, cjson.decode(ARGV[10]))
  end
  local key = P .. 'session:' .. session
  call('HDEL', key, 'job')
  call('HSET', key, 'state', more and 'ready' or 'idle')
  if more then
    wake(ME, 'j', session)
  elseif call('EXISTS', P .. 'wanted') == 1 then
    ask_for_placement()
  end
end

local job, refusal, queued, yield = (is_aside and running_aside or running_job)(session, ARGV[4], ARGV[5])
if not job then
  return refusal
end

if call('HGET', P .. 'meta', 'recovery') == 'on' then -- its last chunks may have gone to another primary
  call('HSET', P .. 'job:' .. job, 'may_lack_chunks', 1)
end
settle(job, status, ARGV[8], ARGV[9])
if status == 'failed' or status == 'lost' then
  log_failure(job, status, code, (cjson.decode(ARGV[8]).error or {}).message or '')
end
if not is_aside then
  go_on(yield or queued ~= '0')
elseif call('HEXISTS', P .. 'job:' .. job, 'retry') == 1 then
  return 'ok'
end

-- Of a job that a ledger brought back, Redis does not know the records. They are committed at the
-- latest when all are that had been read before the recovery.
local function may_come_again(oldest)
  local holds, is_restored = unpack(call('HMGET', P .. 'job:' .. oldest, 'holds', 'good_until'))
  return (holds or '0') ~= '0' or is_restored and (unsettled() or call('EXISTS', P .. 'unheld') == 1)
end

local ledger = P .. 'ledger:' .. session
local count = call('RPUSH', ledger, job)
if count > MIN_LEDGER and count % TRIM_EVERY == 0 then
  local dropped = 0
  for _, oldest in ipairs(call('LRANGE', ledger, 0, math.min(count - MIN_LEDGER, 8 * TRIM_EVERY) - 1)) do
    if count - dropped <= MAX_LEDGER and may_come_again(oldest) then
      break
    end
    dropped = dropped + 1
  end
  call('LTRIM', ledger, dropped, -1)
  count = count - dropped
end
return count
