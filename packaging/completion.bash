# Bash completion for weft. Commands and options come from --help, and names from `weft status`.
# shellcheck shell=bash

_weft_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$current")
}

_weft_hosts() {
	"$weft" status ${fabric:+--fabric "$fabric"} 2>/dev/null |
		awk '$2 ~ /^(127|198)\./ { print $1; found = 1 } END { if (!found) print "h1 h2 h3 h4" }'
}

_weft_value() {
	case $1 in
	FILE)
		compopt -o default 2>/dev/null
		;;
	H)
		_weft_offer "$(_weft_hosts)"
		;;
	NAME)
		_weft_offer "$("$weft" status --json 2>/dev/null |
			sed -n '/^  "fabrics"/,/]/s/^    "\(.*\)".*/\1/p')"
		;;
	*'|'*)
		_weft_offer "${1//|/ }"
		;;
	esac
}

_weft() {
	local weft=${1/#\~/$HOME} current=$2 previous=$3 command=${COMP_WORDS[1]} fabric='' help value i

	COMPREPLY=()
	if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
		_weft_offer "$("$weft" --help | sed -n 's/^  \([a-z-]*\)  .*/\1/p')"
		return
	fi
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			_command_offset $((i + 1))
			return
		elif [[ ${COMP_WORDS[i]} == --fabric ]]; then
			fabric=${COMP_WORDS[i + 1]}
		fi
	done
	help=$("$weft" "$command" --help 2>/dev/null) || return
	value=$(awk -v option="$previous" 'index($0, "  " option " ") == 1 && option ~ /^--/ &&
		/^  [^ ]+ [^ ]/ { print $2 }' <<<"$help")
	if [[ $value ]]; then
		_weft_value "$value"
	elif [[ $command == fault && $current != -* ]]; then
		if [[ $previous == fault || ${COMP_WORDS[COMP_CWORD - 2]} == --fabric ]]; then
			_weft_offer "$(sed '/^Any fault/q' <<<"$help" | grep -oP '(^  |\| )\K[a-z][a-z-]+')"
		else
			_weft_offer "$(_weft_hosts)"
		fi
	elif [[ $command == wait && $current != -* ]]; then
		if [[ $previous == @(listening|active) ]]; then
			_weft_offer "$(_weft_hosts)"
		else
			_weft_offer "listening active fired"
		fi
	elif [[ $command == doctor && $current != -* ]]; then
		mapfile -t COMPREPLY < <(compgen -c -- "$current")
	else
		_weft_offer "$(grep -oP '^  \K--[a-z-]+' <<<"$help")"
	fi
}

complete -F _weft weft
