-- Turns INFO mycache into metrics, for: prometheus-redis-exporter --script metrics.lua
-- Each number becomes redis_script_values{key="mycache_<field>"}, and a table's mycache_table.<name>.<field>.
-- prometheus.yml turns those keys into names and labels.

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

---@param hex string
---@return string
local function byte_of(hex)
    return string.char(tonumber(hex, 16))
end

-- Redis waits for this script, so it reads only the busiest tables and queries.
local info = redis.call("INFO", "mycache_node", "mycache_busiest")
for name, value in string.gmatch(info, "\n([^:\r\n]+):([^\r\n]*)") do
    if name == "mycache_health" then
        add("mycache_up", (value == "ok" or value == "degraded") and "1" or "0")
        add("mycache_degraded", value == "degraded" and "1" or "0")
    elseif string.find(name, ".", 1, true) then
        local prefix = string.gsub(name, "%%(%x%x)", byte_of) .. "."
        for field, number in string.gmatch(value, "([^,=]+)=([^,]*)") do
            add(prefix .. field, number)
        end
    else
        add(name, value)
    end
end
return metrics
