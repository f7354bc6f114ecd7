# Lays out one help text, whose characters are already escaped, as man(7) markup.

function begin(kind, markup) {
    if (block == "verbatim") print ".fi\n.RE"
    if (markup) print markup
    block = kind
}

function text(line) {
    sub(/^ +/, "", line)
    print "\\&" line
}

/^$/ { begin("", ""); next }

/^(Usage|Examples?):/ {
    begin("verbatim", ".PP\n.I " $1 "\n.RS 4\n.nf")
    sub(/^[A-Za-z]+:/, "")
    if ($0) text($0)
    next
}

# A row of a table: a term, two spaces or more, and its meaning. One space follows a long flag.
block != "verbatim" && /^  [^ ]/ {
    row = substr($0, 3)
    if (!match(row, /  +/)) match(row, / /)
    begin("row", ".TP\n\\fB" substr(row, 1, RSTART - 1) "\\fR")
    text(substr(row, RSTART))
    next
}

block == "" { begin("prose", ".PP") }
{ text($0) }
END { begin("", "") }
