#!/usr/bin/env node
// Stands in for `$BROWSER`, with a user who agrees to everything: it follows the address's redirects.

await fetch(process.argv[2]);
