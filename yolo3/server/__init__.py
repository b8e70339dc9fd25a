"""The HTTP server of `yolo3 serve`. `app.create_app` assembles it, and `listener.run_server` runs it."""
