-- Argo CD's health check, for both NoemataDeployment and NoemataWorkspace.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator to see this generation." }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready = conditions.Ready or {}

local health = "Progressing"
if ready.reason == "Suspended" then
  health = "Suspended"
elseif conditions.Stalled ~= nil and conditions.Stalled.status == "True" then
  health = "Degraded"
elseif conditions.Healthy ~= nil and conditions.Healthy.status == "False" then
  return { status = "Degraded", message = conditions.Healthy.message }
elseif ready.status == "True" then
  health = "Healthy"
end
return { status = health, message = ready.message }
