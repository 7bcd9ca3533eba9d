"""The web UI, the JSON API and the HTML report. The report needs neither Litestar nor uvicorn."""
