from wheelyard.sessions import register

register()
