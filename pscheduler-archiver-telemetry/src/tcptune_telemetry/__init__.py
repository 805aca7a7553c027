"""The telemetry archiver: results into stores."""
