local t = {1, 2.5, name = "ab cd"}
local function twice(x) return x * 2 end
for i = 1, #t do t[i] = twice(t[i]) end
if t.name:find("%a+") then print(string.format("%d %s", t[1], t.name)) end
