"""The queue chooses what to try next. A bug here can waste time, but cannot get past the guard."""
