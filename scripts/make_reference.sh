#!/usr/bin/env bash
# Generates the tables in results/reference: all of them, or those named. docs/results.md lists the files that
# must be in data/. It takes about two hours on two cores.
set -euo pipefail

make_table() {  # NAME[.VARIANT] FLAGS...
    local name=$1 out=results/remade/$1
    shift
    [[ -z $selected || " $selected " == *" $name "* ]] || return 0
    bench run --config "results/reference/${name%%.*}.toml" --out "$out" "$@"
    local tables=("$out"/tables/*)
    cp "${tables[-1]}/table.json" "results/reference/$name.json"
    cat "${tables[-1]}/table.md" <(echo) "${tables[-1]}/pairs.md" >"results/reference/$name.md"
}

make_figure() {  # TABLE FIGURE
    [[ -d results/remade/$1 ]] || return 0
    bench report --out "results/remade/$1" --figures svg >/dev/null
    cp "results/remade/$1/figures/$2.svg" results/reference/
}

selected=$*
make_table default
make_table default.lecture-split --data data/names.txt --split lecture
make_table lecture --data data/names.txt
make_table surnames --data data/surnames.txt
make_table batchnorm --data data/names.txt
make_table tree-vs-flat
make_table sizes
make_table fastest --data data/names.txt
make_table record --data data/names.txt
make_table record.leak-free --data data/names.txt --split distinct
for name in nanogpt-cpu text-quick text-fast text-record text-default; do
    make_table $name --data data/shakespeare.txt
done
make_figure default loss-overlap-exact
make_figure sizes scaling-params-1
