"""The process's background machinery: threads, timers and event loops. Each starts on first use."""
