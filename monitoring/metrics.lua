-- Turns INFO mycache into metrics, for: prometheus-redis-exporter --script metrics.lua
-- Each number becomes redis_script_values{key="mycache_<field>"}, and a table's mycache_table.<name>.<field>.

---@type string[] Names and values in turn.
local metrics = {}

---@param name string
---@param value string
---@return nil
local function add(name, value)
    if tonumber(value) then
        metrics[#metrics + 1] = name
        metrics[#metrics + 1] = value
    end
end

for name, value in string.gmatch(redis.call("INFO", "mycache"), "\n([^:\r\n]+):([^\r\n]*)") do
    if name == "mycache_health" then
        add("mycache_up", (value == "ok" or value == "degraded") and "1" or "0")
        add("mycache_degraded", value == "degraded" and "1" or "0")
    elseif string.find(name, ".", 1, true) then
        for field, number in string.gmatch(value, "([^,=]+)=([^,]*)") do
            add(name .. "." .. field, number)
        end
    else
        add(name, value)
    end
end
return metrics
