# The example's site is on this machine, and `fetch` refuses private addresses unless they are listed.
fetch: {allow_private: [127.0.0.1]}
