-- Tells whether Redis still knows a session.
--
-- Arguments: the session.
-- Reply: 1 or 0; or "empty" or "recovering" if it cannot tell.

return unsettled() or call('EXISTS', P .. 'session:' .. ARGV[3])
