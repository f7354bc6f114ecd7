#!lua flags=allow-oom
-- Checks that a script may write under the key prefix. It leaves no key behind.

redis.call('SET', ARGV[1] .. 'doctor', 1, 'PX', 1000)
return redis.call('DEL', ARGV[1] .. 'doctor')
