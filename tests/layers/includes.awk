# Prints each include that points up the layers, or from one transport to another.
BEGIN {
    count = split("include base reduce device control/sock control/boot control/oob " \
                  "control/health control/shrink core buffer api", order)
    for (i = 1; i <= count; i++)
        height[order[i]] = i
    for (i = 1; i < ARGC; i++)
        exists[ARGV[i]] = 1
}

function layer_of(path,    part) {
    split(path, part, "/")
    # The GPU's instructions lie beneath its arithmetic.
    if (path == "src/device/cuda/ptx.cuh")
        return "base"
    if (part[1] == "transports")
        return "transports/" part[2]
    if (part[1] == "src" && part[2] == "control")
        return "control/" part[3]
    if (part[1] == "bench" || part[1] == "docs" || part[2] == "clients")
        return "clients"
    return part[1] == "src" ? part[2] : part[1]
}

function may_include(from, to) {
    if (from == to || to == "include")
        return 1
    if (from ~ /^transports/)
        from = "core"
    return from in height && to in height && height[to] <= height[from]
}

# The command, the drop-in and the benchmarks compile these files themselves, as they hold no state.
function is_shared_with_tools(path) {
    return FILENAME ~ /^(bench|src\/clients\/(cli|common|nccl))\// &&
        path ~ /^src\/base\/(numbers|parse|spawn|text|types)\.h$/
}

function without_dots(path) {
    while (sub(/\/\.\//, "/", path) || sub(/[^\/.][^\/]*\/\.\.\//, "", path))
        continue
    return path
}

# A build may name any folder of the project, so a name that is neither beside the file nor under
# src/ stands for any file whose path ends so. Other headers are from outside.
function resolve(name,    folder, path, found) {
    folder = FILENAME
    sub(/[^\/]*$/, "", folder)
    if (without_dots(folder name) in exists)
        return without_dots(folder name)
    if (("src/" name) in exists)
        return "src/" name
    if (name !~ /\// && $0 !~ /include *"/)
        return ""
    for (path in exists)
        if (substr("/" path, length(path) - length(name) + 1) == "/" name) {
            if (may_include(layer_of(FILENAME), layer_of(path)))
                return path
            found = path
        }
    return found
}

function refuse(reason) {
    print FILENAME ":" FNR ": " reason
    failed = 1
}

FNR == 1 && FILENAME ~ /^src/ && !(layer_of(FILENAME) in height) && layer_of(FILENAME) != "clients" {
    refuse("its folder is no layer")
}

/^ *# *include *["<]/ {
    split($0, piece, /["<>]/)
    target = resolve(piece[2])
    if (target != "" && !may_include(layer_of(FILENAME), layer_of(target)) &&
        !is_shared_with_tools(target))
        refuse(layer_of(FILENAME) " must not include " target)
}

END { exit failed }
