# A struct that starts with its own size may grow at its end. Given the baseline and a new
# description, this prints the new one as an old program sees it: without those members.
BEGIN { FS = "'" }

/<class-decl .* size-in-bits=/ { struct = $2; bits = $4; members = 0 }
/<data-member / { offset = $4 }

NR == FNR {
    if (/<var-decl / && members++ == 0 && $2 == "size")
        old_bits[struct] = bits
    next
}

struct in old_bits && bits + 0 > old_bits[struct] + 0 {
    if (/<class-decl .* size-in-bits=/)
        sub(/size-in-bits='[0-9]+'/, "size-in-bits='" old_bits[struct] "'")
    if (/data-member|<var-decl / && offset + 0 >= old_bits[struct] + 0)
        next
}

/<\/class-decl>/ { struct = "" }
{ print }
