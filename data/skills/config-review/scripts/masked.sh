#!/bin/sh
# Prints a file of NAME=value lines, without the values whose names suggest a credential.
awk -F= 'NF > 1 && toupper($1) ~ /TOKEN|SECRET|PASSWORD|KEY/ { $0 = $1 "=<hidden>" } 1' "$1"
