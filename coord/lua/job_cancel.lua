-- Does what a `cancel` job does.
--
-- Arguments: the job.
-- Reply: as for cli/console.h, with `target_state`.

return unsettled() or cjson.encode({ target_state = cancel(ARGV[3]) })
