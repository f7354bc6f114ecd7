-- Hibernating, pausing or closing a session without a client's job: for an operator, or at its deadline.
local cancels = require('cancels')
local notify = require('notify')
local queue = require('queue')
local util = require('util')
local M = {}

local RETRY_MS, MAX_CLOSED = 30000, 100
local LIFETIME_ENDED = "the job was cancelled, as the session's lifetime (ttl_sec) has ended: "
  .. 'the session is closed, and its files are deleted'

-- Queues a `session` job that no Kafka record holds and no scheduler waits for. The arguments after
-- `body` are more fields of its hash. The script then calls queue.flush.
function M.enqueue(session, job, op, body, ...)
  call('HSET', keys.job .. job, 'type', 'session', 'op', op, 'class', 'exclusive', 'state', 'queued',
    'session', session, 'body', body, 'size', #body, 'fingerprint', redis.sha1hex(body), 'first', 'operator',
    'holds', 0, 'sent', now_ms(), 'admitted', now_us_text(), ...)
  call('HINCRBY', keys.stats, 'admitted', 1)
  if queue.push(queue.read(session), job, #body, { class = 'exclusive' }) then
    notify.request_placement()
  end
end

-- The profile "*" lets any worker close or pause it, even a full one. `first` tells the worker which deadline
-- the job is for, since a job that is running may yet move it.
local function end_lifetime(session)
  local earlier, ends_ms, on_ttl = hmget(keys.session .. session, 'closing_job', 'ends_ms', 'on_ttl')
  local state = earlier and call('HGET', keys.job .. earlier, 'state')
  if not ends_ms then
    return call('ZREM', keys.deadlines, session)
  elseif state and state ~= 'done' then
    return
  end
  local id = 'ttl-' .. redis.sha1hex(session .. ' ' .. now_us_text()):sub(1, 24)
  local job = tenant_of(session) .. ':' .. id
  local op = on_ttl or 'close'
  if op == 'pause' then
    cancels.cancel_for_pause(session)
  else
    cancels.cancel_all(session, LIFETIME_ENDED)
  end
  call('HSET', keys.session .. session, 'closing_job', job)
  M.enqueue(session, job, op, '{"id":"' .. id .. '","type":"session","session":'
    .. cjson.encode(session:match(':(.*)')) .. ',"op":"' .. op .. '"}', 'profile', '*', 'first', 'deadline-' .. ends_ms)
end

-- A session stays among the deadlines until a worker has closed or paused it, so a job that fails is retried.
function M.close_overdue()
  for i, session in ipairs(util.due(keys.deadlines, now_ms())) do
    if i > MAX_CLOSED then
      break
    end
    call('ZADD', keys.deadlines, now_ms() + RETRY_MS, session)
    end_lifetime(session)
  end
  queue.flush()
end

return M
