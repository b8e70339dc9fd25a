from .exporter import export_model as export_model
