-- Removes a scheduler that is stopping.

require('schedulers').remove(ME)
return {}
